"""Finding the files of a source, and turning each into batches of records that account for all of it."""
