"""`tksg pack`: one archive that installs tksg on a machine with no network."""
