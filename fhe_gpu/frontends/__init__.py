"""Each front end builds a graph from what users have, and hands it to the compiler."""
