"""The console's templates. This is a package so that the wheel includes them."""
