"""What any step needs of the machine: files, hashes, processes and users' code."""
