# mse
name: auto
