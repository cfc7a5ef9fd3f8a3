"""Full-size models through their real converters."""
