"""The files, tables and plots of a comparison."""
