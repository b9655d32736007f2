# The exact solution as the teacher.
name: exact
