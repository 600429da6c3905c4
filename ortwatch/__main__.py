from ortwatch.cli import main

main()
