from mtlsim.cli import main

main()
