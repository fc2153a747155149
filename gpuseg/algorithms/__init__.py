"""The methods. Each is written once, against a backend."""
