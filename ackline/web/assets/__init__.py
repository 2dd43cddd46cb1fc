"""The style sheet, script and icon of the console. This is a package so that the wheel includes them."""
