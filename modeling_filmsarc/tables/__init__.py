"""Reading and writing users' files: tables, folders and archives."""
