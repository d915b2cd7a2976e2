"""Result directories: typed rows, records, the store, removal, migrations and export."""
