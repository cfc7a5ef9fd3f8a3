"""Plain data to Rich renderables, shared by the commands and the browser."""
