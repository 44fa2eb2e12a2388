"""Erasing, archiving, holds, backups and reindexing. These functions block."""
