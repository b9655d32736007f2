"""Run records, and what is made from them: terminal summaries, reports and W&B runs."""
