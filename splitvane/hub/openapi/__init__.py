"""The OpenAPI description. `operations` says what each route takes and gives, and `document` writes it out."""
