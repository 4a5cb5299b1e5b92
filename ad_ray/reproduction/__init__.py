"""The stages of `reproduce`: its runs, their training, a control, and the table."""
