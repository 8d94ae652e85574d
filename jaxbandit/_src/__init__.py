"""The code. Import from the public modules: anything in here may move."""
