from tksg_cli.main import main

main()
