from sfp.cli import main

main()
