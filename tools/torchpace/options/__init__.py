"""Every option of a command, declared once for the command line and the API."""
