"""Where a tensor's values are, and lazy views of them. Each storage pickles, and keeps the checksum."""
