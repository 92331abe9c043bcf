"""Every option, declared once, and the groups of them that each verb takes."""
