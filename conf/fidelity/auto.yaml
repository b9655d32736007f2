# paper where the equation file names a teacher, best elsewhere
name: auto
