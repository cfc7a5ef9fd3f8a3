"""Files behind a URL. Imported only when a URL is named."""
