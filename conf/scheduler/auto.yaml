# plateau
name: auto
