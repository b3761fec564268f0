"""`tksg review`: the reading page over an output folder, with full films and corrections."""
