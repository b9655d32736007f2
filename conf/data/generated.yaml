# Seeded draws from the equation's initial states, solved by the teacher.
name: generated
