"""The reports. `page` and `log_page` fill templates with pictures, which the other modules draw."""
