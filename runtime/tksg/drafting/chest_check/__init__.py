"""Whether a picture is a chest film that can be read."""
