"""Users' tables to panels of arrays and back: shapes, ids, calendars and input checks."""
