"""The `tksg` command. Each command parses, calls and prints; heavy imports wait until it runs."""
