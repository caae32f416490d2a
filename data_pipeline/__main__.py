from data_pipeline.cli.app import main

main()
