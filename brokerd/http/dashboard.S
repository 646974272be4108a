/* The dashboard as one self-contained page, put together from its three parts. */
    .section .rodata
    .globl dashboard_html
    .hidden dashboard_html
dashboard_html:
    .incbin "brokerd/http/dashboard/page.html"
    .ascii "<style>\n"
    .incbin "brokerd/http/dashboard/page.css"
    .ascii "</style>\n<script type=\"module\">\n"
    .incbin "brokerd/http/dashboard/page.js"
    .asciz "</script>\n"

    .section .note.GNU-stack, "", %progbits
