from .trainer._cli import main

main()
