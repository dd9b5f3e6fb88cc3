name: scaffold
