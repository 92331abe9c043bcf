"""Do episodes, slates, action groups and numeric actions give true intervals?"""
