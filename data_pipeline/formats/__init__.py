"""The files that trainers and scripts read, and the arrays that they are made from."""
