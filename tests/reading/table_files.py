def lines(*parts):
    return "\n".join(parts) + "\n"
