"""From candidate models to one forecast: eligibility, weights and the mixture."""
