# Any argument of Lightning's Trainer goes here, as in +trainer.max_time=00:00:10:00.
{}
