"""What is shown: statistics, tables, plots and the HTML page."""
