"""The same jobs on other libraries, written as an expert would."""
