name: any
vendor: any
