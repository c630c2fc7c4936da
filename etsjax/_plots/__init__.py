"""The pictures, imported only to draw one. Users' text is never read as mathematics."""
