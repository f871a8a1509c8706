"""What the user wrote: runners, marks and signatures, and finding them in a folder."""
