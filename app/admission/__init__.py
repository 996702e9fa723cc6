"""May it run now?"""
