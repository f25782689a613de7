"""The `ninesight` command. Modules here import heavy libraries inside their functions, to keep `--help` fast."""
