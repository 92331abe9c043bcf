"""Does `compare` stay quiet in an unchanged world, and catch a canary that is off?"""
