"""Users' tables: readers -> inference -> `TableSchema` -> parsing -> grid -> writers."""
