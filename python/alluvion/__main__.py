from _alluvion_launcher import main

main()
