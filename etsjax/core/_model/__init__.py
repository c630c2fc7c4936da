"""What ETS is: its forms, parameters, recursion and errors."""
