"""On which worker?"""
